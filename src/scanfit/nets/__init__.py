"""Networks and weight transfer."""
