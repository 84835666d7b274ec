"""`make bench-accuracy`: what each quantizer loses on pretrained classifiers."""
