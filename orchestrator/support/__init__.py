"""Files, processes and text: what every stage needs and none owns."""
