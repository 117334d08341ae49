"""Code that more than one starter needs.

The only copy is in src/packages/_shared/. A starter has a link to each file that it uses, and
publishing stores the file's content in the version. So a later edit changes no published version.
"""
