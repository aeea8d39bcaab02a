"""Image quality measures. Each takes arrays or tensors, and an optional boolean region."""

from .functions import cjv, coco, cv, field_error, lab_error, psnr, ssim

__all__ = ["cjv", "coco", "cv", "field_error", "lab_error", "psnr", "ssim"]
