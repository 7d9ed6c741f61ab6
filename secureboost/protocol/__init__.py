"""What the parties say to each other: the modes, the order of messages, and each task's two sides."""
