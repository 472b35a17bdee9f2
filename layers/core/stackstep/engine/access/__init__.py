"""Who holds a signed URL, and what that holder may do."""
