"""Questionnaires as customers send them: reading their questions, and filling a copy."""
