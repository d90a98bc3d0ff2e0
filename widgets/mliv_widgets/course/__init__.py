"""The lessons as coursework: student copies and marking."""
