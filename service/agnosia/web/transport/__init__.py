"""What happens to a request's bytes: authentication, admission and bodies."""
