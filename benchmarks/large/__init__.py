"""Large real data: images, text and embeddings."""
