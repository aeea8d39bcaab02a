"""DICOM: what each file is, how files make volumes, and how a result becomes a derived series."""
