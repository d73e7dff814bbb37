"""What naive Bayes and the mixture share: every row belongs to a class."""
