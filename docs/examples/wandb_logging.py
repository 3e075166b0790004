"""Log each validation to Weights & Biases, offline. It needs: pip install wandb."""

import wandb

import dpgjax

with wandb.init(project="dpgjax", mode="offline") as log:

    def record(row):
        log.log(row, step=row["iteration"])

    print(dpgjax.run("fast/pendulum", callbacks=[record]))
