"""What is kept outside the target: identities, the desired state, and notes for commands."""
