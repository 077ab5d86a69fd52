"""The parts of gap3d: labels from contacts, detection, the 3-D lift and geometric augmentation."""
