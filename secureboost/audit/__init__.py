"""The audit: run the protocol on the user's own files, and measure what each party could learn from it."""
