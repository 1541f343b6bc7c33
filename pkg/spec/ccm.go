package spec

func (v validator) ccm() {
	c := v.c.CCM
	v.text("ccm.credentialCloud", c.CredentialCloud)
	if !c.External {
		return
	}
	const other, next = "ccm.external", "Set this with the tool that runs the CCM, or uninstall that CCM and remove ccm.external."
	v.exclude("ccm.credentialCloud", c.CredentialCloud != "", other, next)
	v.exclude("ccm.chart", c.Chart != "", other, next)
	v.exclude("ccm.values", len(c.Values) > 0, other, next)
	v.exclude("ccm.kustomize", c.Kustomize != "", other, next)
	v.exclude("csi", v.c.CSI.Demanded(), other, "The driver reads the Secret of the plugin's own CCM. List a driver under addons instead.")
}
