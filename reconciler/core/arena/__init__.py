"""How ratings reach the records, and which submissions are retired for them."""
