"""The agent's features. Each module here that has an Extension is loaded."""
