"""Tables as users save them: finding, reading and writing back."""
