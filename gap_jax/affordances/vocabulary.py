"""The parts that the affordance head is trained on, the words for them, and each built-in task's prompts."""

HUES = {"red": (-15, 15), "green": (100, 140), "blue": (220, 255)}  # degrees
PARTS = ("handle", "head", *HUES, "other")  # the last four are small objects, by their colour
SMALL = PARTS[2:]

# Each prompt with the parts that it selects.
PROMPTS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["hold", "grasp", "grip", "pick up", "lift"], ("handle", *SMALL)),
    **dict.fromkeys(["hold the tool", "grasp the handle", "handle", "pick up the hammer"], ("handle",)),
    **dict.fromkeys(["hit", "strike", "hook", "pull with", "sweep", "push with", "the head of the tool"], ("head",)),
    **dict.fromkeys(["push", "the block", "hold the cube", "the object"], SMALL),
    **{
        form.format(colour): (colour,)
        for colour in HUES
        for form in ("{}", "the {} object", "hold the {} cube", "put it on the {} block", "push the {} ball", "{} can")
    },
}

# In the order of the task's objects, by which failures are explained.
TASK_PROMPTS = {
    "PickCube-v1": ("hold the red cube",),
    "PushCube-v1": ("push the blue cube",),
    "StackCube-v1": ("hold the red cube", "put it on the green cube"),
    "StackPyramid-v1": ("push the red cube", "the green cube", "hold the blue cube"),
    "PullCubeTool-v1": ("the blue cube", "hold the tool", "hook"),
    "robomimic/Lift": ("hold the red cube",),
    "robomimic/Can": ("hold the red can",),
}
USUAL_PROMPTS = ("hold",)
