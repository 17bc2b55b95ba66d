"""Software targets to test, on veth pairs in a network namespace of their own."""
