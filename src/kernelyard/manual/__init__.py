"""The parts of the manual that follow from the recipe model, the recipes and their receipts."""
