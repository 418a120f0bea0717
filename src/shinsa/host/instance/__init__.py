"""The code that runs in an instance process. It accesses the store and models through RPC to the server."""
