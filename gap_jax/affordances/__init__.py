"""The parts of AFFORD2ACT: from a prompt to a region, to keypoints that are tracked, to a gated summary."""
