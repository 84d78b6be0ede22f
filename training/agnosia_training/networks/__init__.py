"""The networks, all of which return `Activations`."""
