"""The client with which every check talks to a model server."""
