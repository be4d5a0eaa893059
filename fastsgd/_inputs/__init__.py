"""The only place where users' arrays become kernel types. Nothing here changes them."""
