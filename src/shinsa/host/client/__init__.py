"""The client side of hosting: archives, the server connection and deployed agents."""
