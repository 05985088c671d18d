"""Tables, figures and CSV output."""
