"""The folders and buckets in which files arrive, and downloads into them."""
