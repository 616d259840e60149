"""Generated scheduling cases, answered by both kube-scheduler and Tallyard."""
