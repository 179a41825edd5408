"""Bringing what an earlier release stored up to today's format.

Format 1 had one fixed model. Format 2 names the class of each part, and can name format 1's, called the first parts
here. Every stored run becomes today's model: it renders as it did, and resumes under today's objective.

A new setting needs only a default, if that default does what earlier releases did. For any other change, raise
`storage.FORMAT_VERSION`, and add a step to the files here that it concerns.
"""
