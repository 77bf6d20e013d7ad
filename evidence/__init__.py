"""The face that claims see."""
