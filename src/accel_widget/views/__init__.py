"""What the cards, the tables and the lines under a cell show, for every front end."""
