"""What the API's calls do: they change the records, and have the reconciler follow."""
