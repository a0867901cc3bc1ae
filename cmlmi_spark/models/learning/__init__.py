"""What every model is trained from: examples, a pool of them, and tasks over both."""
