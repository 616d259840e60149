"""What aiokafka lacks: fail-over from a silent broker, topic ids, and incremental fetches."""
