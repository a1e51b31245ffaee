"""PDF files, which hold placed glyphs and no lines, columns or tables."""
