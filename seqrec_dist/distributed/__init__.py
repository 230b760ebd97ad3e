"""The workers' process group, and the messages between the leading worker and the driver."""
