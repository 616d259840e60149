"""What every user of Kafka shares: the connection, the topics, and ways to read them."""
