package spec

import "strings"

// searchOrders refuses values that have the CCM or the CSI driver ask the metadata service, which the nodes block.
func (v validator) searchOrders() {
	if v.c.Talos.AllowMetadataService {
		return
	}
	cloudConfig, _ := v.c.CCM.Values["cloudConfig"].(map[string]any)
	v.searchOrder("ccm.values.cloudConfig.metadata", cloudConfig["metadata"], "search-order")
	v.searchOrder("csi.values.node", v.c.CSI.Values["node"], "metadataSearchOrder")
}

// searchOrder checks one search order. It matches the key in any letter case, as cloud.conf does.
func (v validator) searchOrder(field string, table any, key string) {
	entries, _ := table.(map[string]any)
	for written, value := range entries {
		order, _ := value.(string)
		first, _, _ := strings.Cut(order, ",")
		if strings.EqualFold(written, key) && order != "" && strings.TrimSpace(first) != "configDrive" {
			v.add(child(field, written), "Leave it out, as every server has a config drive, or set talos.allowMetadataService.",
				"must start with configDrive, as the nodes block the metadata service")
		}
	}
}
