"""A PI controller for heater.py, to compare with: eval.baseline=pi_controller:PI."""


class PI:
    def __init__(self):  # one is made for each episode
        self.integral = 0.0

    def __call__(self, obs):
        error = obs["set_point"] - obs["tank"]
        self.integral = min(max(self.integral + 0.1 * error, 0.0), 5.0)
        return 0.8 * error + self.integral
