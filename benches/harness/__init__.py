"""What the runners share: processes, servers, gateways, load and the command line."""
