apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: leaders.holdfast.storage
  labels:
    {{- include "holdfast.labels" "api" | nindent 4 }}
spec:
  group: holdfast.storage
  scope: Namespaced
  names: {kind: Leader, plural: leaders, singular: leader}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Address, type: string, jsonPath: .spec.address}
      schema:
        openAPIV3Schema:
          description: Where agents find the leading controller. Whoever can write it commands every agent.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [address, certificate]
              properties:
                address: {type: string, description: An IP address and a port.}
                certificate: {type: string, description: "The only certificate that agents trust, as PEM."}
