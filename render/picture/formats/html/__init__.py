"""The page that can be explored."""
