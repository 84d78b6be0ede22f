"""The methods with which the Objectosphere paper compares its own. They use no background."""
