"""ManiSkill 3. Imported only inside simulator workers, since it brings PyTorch and Vulkan with it."""
