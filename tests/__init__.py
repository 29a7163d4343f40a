import os

# Hub mirrors advise a wait of decades here, which overflows the timer of httpcore2 2.19.
if int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 0)) > 86_400:
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "86400"
