"""Turn the user's images into what the networks train on."""
