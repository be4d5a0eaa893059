"""LLVM plumbing: vectors, loads, elementary functions and the compile cache. No learning."""
