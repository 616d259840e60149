"""Messages as bytes and text: JSON, Avro, and the files of other systems."""
