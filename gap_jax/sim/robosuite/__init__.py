"""RoboMimic's tasks in robosuite. These modules import the simulator, so only workers load them."""
