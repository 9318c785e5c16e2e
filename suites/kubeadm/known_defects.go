package kubeadm

import "github.com/etcdconform/etcdconform/fixtures/defects"

const codeNewLearnerReady = "new-learner-ready"

var knownDefects = []defects.Known{
	{
		ID:      "new-learner-ready",
		Summary: "rarely, a learner that has not yet applied its own addition passes the readiness probe",
		Link:    "docs/known-defects.md#a-new-learner-can-pass-the-readiness-probe",
		Code:    codeNewLearnerReady,
		Spec:    "kubeadm.probes.learner",
		Since:   "3.5.0",
		MaxRate: 0.5,
	},
}
