"""The methods of "Latent Model Ensemble with Auto-localization", joined to open-set rejection."""
