"""A dataset's summary, for a terminal."""

from typing import Any


def printable(text: str) -> str:
    """Names and instructions come from other people's files, and must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def replay_line(check: dict[str, int]) -> str:
    return f"Replay check: {check['succeeded']} of {check['replayed']} episodes succeed when their actions are replayed"


def action_lines(actions: dict[str, Any]) -> list[str]:
    rate = f"{actions['rate_hz']:g} Hz" if actions["rate_hz"] else "unknown rate"
    lines = [f"Actions: {actions['control_mode']} control, {rate}, {actions['idle_share']:.0%} of the steps idle"]
    roles = {
        n: f"step along {axis}, {actions['metres']:g} m a unit"
        for n, axis in zip(actions["translation"], "xyz", strict=False)
    }
    roles |= {
        n: f"turn about {axis}, {actions['radians']:g} rad a unit"
        for n, axis in zip(actions["rotation"], "xyz", strict=False)
    }
    if actions["gripper"] is not None:
        roles[actions["gripper"]] = f"gripper, opened by {actions['gripper_open']:g}"
    statistics = ("min", "max", "mean", "std")
    lines.append("   " + "".join(f"{name:>11}" for name in statistics))
    for n in range(len(actions["min"])):
        lines.append(
            f"{n:3}" + "".join(f"{actions[name][n]:11.4g}" for name in statistics) + f"  {roles.get(n, '')}".rstrip()
        )
    return lines


def describe(summary: dict[str, Any]) -> str:
    lengths, environment, origin = summary["episode_steps"], summary["environment"], summary["origin"]
    lines = [
        f"{summary['episodes']} episodes, {summary['steps']} steps ({lengths['min']} to {lengths['max']} an episode)"
    ]
    lines += [
        f"  {name}: {split['episodes']} episodes, {split['steps']} steps" for name, split in summary["splits"].items()
    ]
    lines.append(f"Source: {origin.get('format', 'recorded by gap-jax')}")
    lines.append(f"Simulated task: {environment['task'] if environment else 'none'}")
    lines.append(f"Language: {' | '.join(summary['language'] or ['unknown'])}")
    lines.append("Observations:")
    for camera in summary["cameras"]:
        calibrated = "calibrated" if f"{camera['name']}_extrinsics" in summary["arrays"] else "not calibrated"
        size = f"{camera['width']} x {camera['height']} {camera['encoding'].upper()}"
        lines.append(f"  {camera['name']}: {size}, {camera['mount']} camera, {calibrated}")
    lines += [f"  {name}: {tuple(shape)}" for name, shape in summary["arrays"].items()]
    lines += action_lines(summary["actions"]) if summary["actions"] else ["Actions: none"]
    lines += [replay_line(summary["replay_check"])] if summary["replay_check"] else []
    lines += [f"Note: {note}" for note in origin.get("notes", [])]
    lines += [f"Problem: {problem}" for problem in summary["problems"]] or ["No problems found."]
    lines += [f"Contact sheet: {summary['contact_sheet']}"] if summary["contact_sheet"] else []
    return printable("\n".join(lines))
